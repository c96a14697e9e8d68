# Two traits that pull on each other.
# phyloq fit --traits data/snails/traits.tsv -t data/snails/tree.nwk -m configs/continuous.yaml
continuous:
  columns: [shell, opening]
  model: OU                  # or BM
  drift_form: general        # or orthogonal, symmetric, diagonal
  root: optimum              # or stationary, conjugate, estimate, [2, 8]
  # optimum: [2, 8]                      # numbers fix a parameter; left out, it is estimated
  # drift: {start: [[-1, 0], [0, -1]], prior: {distribution: normal, mean: 0, sd: 2}}
  # measurement_error: estimate          # or standard errors: [0.05, 0.1], {columns: [shell_se, opening_se]}
  # regimes: {column: habitat}           # or {simmap: habitat.tre}: an optimum for each
  # standardize: true                    # priors and the orthogonal form act on standardised traits
