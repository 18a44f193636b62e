"""The prepared graph, and the plan that chooses among its solvers and samplers."""
