"""log Z, its derivatives, exact draws and the best labelling.

Every solver works on one canonical form, in which no edge's factor exceeds 1:

    Z = Σ_z exp(-Σ_c strengths[c] · discord_c(z) + Σ_i potentials[z_i, i])

A coupling's discord is the total |weight| of its violated edges. `Convention` maps Ising and Potts
to this form.
"""
