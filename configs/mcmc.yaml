# phyloq fit data/dna.fasta -t data/dna.true.nwk -m configs/mcmc.yaml
# Without -t, the topology is sampled too.
sequence:
  model: GTR+G4
  # A parameter that is left out, as the frequencies are here, has its default prior.
  exchange_rates: {prior: {distribution: dirichlet, concentration: [1, 2, 1, 1, 2, 1]}}
  gamma_shape: {prior: {distribution: exponential, mean: 1, upper: 50}}
tree:
  # A gamma distribution for the tree's length, and a Dirichlet for its branches' shares.
  branch_lengths: {prior: {distribution: gamma_dirichlet, shape: 1, rate: 0.1, concentration: 1}}
method: mcmc
mcmc:
  chains: 4
  target_ess: 400  # The run stops when every number has this many effective draws and R-hat below 1.01,
  max_time: 12h    # or after this long. The same command then goes on from there.
  prior_only: false
