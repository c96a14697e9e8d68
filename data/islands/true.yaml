# The islands are invented. tree.nwk and traits.tsv are the .true.nwk and .traits.tsv of
# phyloq simulate -m data/islands/true.yaml --taxa 300 --seed 1 --prefix islands
discrete:
  column: island
  predictors:
    distance: distance.csv
    area: {file: area.csv, as: origin, transform: log}
  coefficients: {distance: -1, area: 0.5}
  rate: 4
