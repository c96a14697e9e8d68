# A time tree from dated sequences.
# phyloq fit data/outbreak/alignment.fasta --traits data/outbreak/traits.tsv -m configs/dating.yaml
sequence: {model: HKY}
clock:
  model: strict              # or relaxed
  dates: date                # the table's column; without it every tip is at age 0
  # date_format: decimal     # or year, age: how to read plain numbers
  # rate: 0.004              # fixed; or {prior: {distribution: lognormal, log_mean: -5.5, log_sd: 0.5}}
  # calibrations:
  #   - {mrca: [t1, t2], age: [6, 12]}
  #   - {mrca: [t3, t4], age: {prior: {distribution: exponential, mean: 2}, offset: 5}}
  # polytomies: keep         # keep the topology exactly, even its branches without a change
  # outliers: keep           # trust every date
  # bias_correction: false   # report the joint maximum of the likelihood
