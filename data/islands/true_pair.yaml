# pair.tsv is the output of
# phyloq simulate -m data/islands/true_pair.yaml -t data/islands/tree.nwk --seed 1
# Wings are lost ten times as fast in caves, and are never regained there.
discrete:
  column: [habitat, wings]
  states: {habitat: [cave, open], wings: [absent, present]}
  model: ARD
  rate: 3
  relative_rates:
    habitat:cave->open|absent: 1
    habitat:open->cave|absent: 1
    habitat:cave->open|present: 1
    habitat:open->cave|present: 1
    wings:absent->present|cave: 0
    wings:present->absent|cave: 5
    wings:absent->present|open: 1
    wings:present->absent|open: 0.5
