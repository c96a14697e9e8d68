# phyloq fit data/dna.fasta -m configs/partitions.yaml
sequence:
  # For each partition that names no model of its own. `auto` chooses one for each.
  model: HKY+G4
  # Or the path of a NEXUS or RAxML file, such as ../data/dna.partitions.nex.
  partitions:
    - {name: first_second, sites: 1-900\3 2-900\3}
    - {name: third, sites: 3-900\3, model: GTR+G4, gamma_shape: {start: 2}}
  # The partitions share the branch lengths up to a factor each, which is estimated unless given here.
  # partition_rates: {first_second: 1, third: 4}
