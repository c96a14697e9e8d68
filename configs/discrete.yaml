# Movement among islands, with each log rate a linear function of predictors.
# phyloq fit --traits data/islands/traits.tsv -t data/islands/tree.nwk -m configs/discrete.yaml
discrete:
  column: island
  model: log-linear          # or ER, SYM, ARD without predictors
  predictors:
    distance: ../data/islands/distance.csv                              # a matrix, row = from
    area: {file: ../data/islands/area.csv, as: origin, transform: log}  # a value for each state
  root: equal                # or stationary, estimate, {Ash: 0.5, Fir: 0.5}
  # rate: 4                              # a number fixes a parameter; left out, it is estimated
  # coefficients: {prior: {distribution: normal, mean: 0, sd: 1}}
  # forbidden: [Ash<->Pine, Elm->Pine]
  # random_effects: true                 # rates scatter about the regression; needs MCMC
