site_name: pymc_hidden_ising
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            filters: ["!^_[^_]", "!^__(?!new__)"]
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Tutorials:
      - tutorials/comparison.md
      - tutorials/disease-map.md
      - tutorials/wide-map.md
      - tutorials/panel.md
      - tutorials/image.md
      - tutorials/tissue.md
      - tutorials/volume.md
  - Guide:
      - model.md
      - data.md
      - solvers.md
      - answers.md
      - paper.md
      - studies.md
  - Evidence:
      - performance.md
      - calibration.md
  - api.md
  - architecture.md
