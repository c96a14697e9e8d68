# The model that made these files: an invented gene that changes in bursts, some of which change the beak.
#   phyloq simulate -m true.yaml --taxa 50 --height 40 --sites 600 --seed 5
# gave linked.fasta, traits.tsv and tree.nwk, and
#   phyloq simulate -m true.yaml -t tree.nwk --sites 600 --seed 6
# gave unlinked.fasta, whose bursts have nothing to do with these beaks. Times are in millions of years.
sequence:
  model: HKY{4}+F{0.3,0.2,0.2,0.3}+G4{0.7}
discrete: {column: beak, states: [thick, thin]}
qt: {algorithm: 2, mu: 0.003, lambda: 0.005, nu: 0.025, p: 0.05}
