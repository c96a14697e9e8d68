"""QT: a gene and a phenotype that each change alone, and sometimes jump together."""
