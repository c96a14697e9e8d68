sequence: {model: LG+G4, gamma_shape: 0.8, states: protein}
