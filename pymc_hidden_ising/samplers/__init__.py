"""Markov kernels on labels.

Labels are int8 state numbers 0..K-1, with the law

    p(z) ∝ exp(-Σ_c strengths[c] · discord_c(z) + Σ_i potentials[z_i, i])

where a coupling's discord is the total |weight| of its violated edges: attracting edges whose ends
differ, and repelling edges whose ends agree.
"""
