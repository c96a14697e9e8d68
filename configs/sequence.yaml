# phyloq fit data/dna.fasta -t data/dna.true.nwk -m configs/sequence.yaml
sequence:
  model: GTR+I+G4
  # A parameter that is left out, as the exchange rates are here, is estimated.
  # Numbers fix a parameter.
  frequencies: {A: 0.3, C: 0.2, G: 0.24, T: 0.26}
  # A start, a prior or both leave it to be estimated. Priors act under `method: mcmc`.
  gamma_shape: {start: 0.5, prior: {distribution: exponential, rate: 1}}
  invariant_proportion: {start: 0.1}
method: ml
