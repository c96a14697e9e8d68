# Does a gene change in bursts where a phenotype changes?
# phyloq fit data/beaks/linked.fasta --traits data/beaks/traits.tsv -t data/beaks/tree.nwk -m configs/qt.yaml
sequence:
  model: HKY+G4      # any reversible model, with or without +I, +G or +R
discrete:
  column: beak
  model: ER          # or any other; its overall rate is qt.lambda
qt:
  algorithm: 2       # an s-jump reaches each site with probability p; under 1 it reaches one site
  # p: {prior: {distribution: beta, alpha: 1, beta: 20}}
  # lambda: 0        # a number fixes a parameter: here the phenotype never changes alone
  # test: false      # skip the link test
