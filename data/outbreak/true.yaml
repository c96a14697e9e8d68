# The model behind this folder. tree.nwk is the true time tree, whose root dates from 2013.29.
# phyloq simulate -m data/outbreak/true.yaml --taxa 30 --sampling-span 6 --seed 2 --prefix outbreak
sequence: {model: "HKY{4}+FQ"}
clock: {model: relaxed, dates: date, rate: 0.004, dispersion: 0.001}
discrete: {column: region, model: ER, states: [north, south, west], rate: 0.2}
tree:
  prior: {model: exponential, population_size: 10, growth_rate: 0.4}
