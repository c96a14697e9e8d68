# Invented snails, some of them fossils, whose shell and opening chase each other.
# phyloq simulate -m data/snails/true.yaml --taxa 300 --sampling-span 0.5 --height 10 --seed 1 --prefix snails
continuous:
  columns: [shell, opening]
  model: OU
  drift: [[-0.3, -0.4], [1.6, -0.2]]
  optimum: [2, 8]
  diffusion: [[0.04, 0.02], [0.02, 0.16]]
