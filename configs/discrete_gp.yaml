# Movement among islands, with each log rate a smooth function of distance. It is fitted by MCMC.
# phyloq fit --traits data/islands/traits.tsv -t data/islands/tree.nwk -m configs/discrete_gp.yaml
discrete:
  column: island
  model: gp
  predictors:                    # with several, their curves add
    distance: ../data/islands/distance.csv
  kernel: squared-exponential    # or the rougher matern52 and matern32
  # Lower the limit of 1 s.d. of the predictor to let the curve bend faster:
  # length_scale: {prior: {distribution: gamma, shape: 2, rate: 1, lower: 0.3}}
mcmc: {chains: 4, target_ess: 400}
