# Which single sites change together with a phenotype?
# phyloq fit data/beaks/linked.fasta --traits data/beaks/traits.tsv -t data/beaks/tree.nwk -m configs/qt_scan.yaml
sequence: {model: HKY+G4}
discrete: {column: beak, model: ER}
qt: {algorithm: product}
