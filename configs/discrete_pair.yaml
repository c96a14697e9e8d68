# Does either of two traits change at rates that depend on the other?
# phyloq fit --traits data/islands/pair.tsv -t data/islands/tree.nwk -m configs/discrete_pair.yaml
discrete:
  column: [habitat, wings]
  model: ARD                 # for each trait
  dependence: dependent      # the model to report; under ML all three are fitted and tested
