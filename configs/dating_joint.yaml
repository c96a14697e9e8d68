# Dates and regions of the ancestors in one posterior.
# phyloq fit data/outbreak/alignment.fasta --traits data/outbreak/traits.tsv -m configs/dating_joint.yaml
sequence: {model: HKY}
clock: {model: relaxed, dates: date}
discrete: {column: region, model: ER}
tree:
  prior: {model: exponential}   # or coalescent, birth-death; its parameters are estimated unless given
method: mcmc
