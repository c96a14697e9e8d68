"""Small valid inputs of every kind, and commands that use them."""

ROWS = {
    "ant": "ACGTACGTTAGCATGCAAGT",
    "bee": "ACGTACGCTAGCATGCAAGT",
    "cod": "ACATACGCTAGTATGC-AGT",
    "dog": "GCATACGCTTGTACGCAAGN",
    "eel": "GCATATGCTTGTACGCARGC",
    "fox": "GCATCTGCTTGTACGTAAGC",
}
MATRIX = "".join(f"{name}  {row}\n" for name, row in ROWS.items())
FILES = {
    "a.fasta": "".join(f">{name} gene 1\n{row[:12]}\n{row[12:]}\n" for name, row in ROWS.items()),
    "a.phy": "6 20\n" + MATRIX,
    "a.nex": "#NEXUS\nbegin data;\ndimensions ntax=6 nchar=20;\nformat datatype=dna missing=? gap=-;\n"
    f"matrix\n{MATRIX};\nend;\n",
    "t.nwk": "(((ant:0.1,bee:0.2)95:0.15,cod:0.4):0.1,(dog:0.3,(eel:0.25,'fox':0.35)70/80:0.2):0.2);\n",
    "t.nex": "#NEXUS\nbegin trees;\ntranslate 1 ant, 2 bee, 3 cod, 4 dog, 5 eel, 6 fox;\n"
    "tree t = [&R] (((1:0.1,2[&x=1]:0.2):0.15,3:0.4):0.1,(4:0.3,(5:0.25,6:0.35):0.2):0.2);\nend;\n",
    "regimes.nwk": "(((ant:{u,0.1},bee:{u,0.2}):{u,0.15},cod:{u,0.4}):{u,0.1},"
    "(dog:{v,0.3},(eel:{v,0.25},fox:{v,0.35}):{v,0.2}):{v,0.1:u,0.1});\n",
    "traits.csv": "name,place,mass,size,date\nant,Asia,1.5,0.2,2010-03-31\nbee,Asia,1.25,0.5,2012-07\n"
    "cod,Asia|Chad,2.5,,2013-01-15\ndog,Chad,3.75,1.5,2011-11-20\neel,Peru,3.25,0.75,2015-05-05\n"
    "fox,Peru,4.5,1.25,2016-02-28\n",
    "distance.csv": ",Asia,Chad,Peru\nAsia,0,1.5,4.25\nChad,1.5,0,2.5\nPeru,4.25,2.5,0\n",
    "people.csv": "place,people\nAsia,40.5\nChad,2.5\nPeru,3.5\n",
    "parts.txt": "HKY, first = 1-20\\2\nJC, second = 2-20\\2\n",
    "parts.nex": "#nexus\nbegin sets;\ncharset a = 1-10;\ncharset b = 11-.;\ncharpartition p = K80:a, "
    "JC:b;\nend;\n",
    "sequence.yaml": "sequence:\n  model: GTR+G4\n  frequencies: {A: 0.3, C: 0.2, G: 0.25, T: 0.25}\n"
    "  exchange_rates: [1, 3, 1, 1, 4, 1]\n  gamma_shape: {start: 5e-1}\n",
    "discrete.yaml": "discrete:\n  column: place\n  model: log-linear\n  states: [Asia, Chad, Peru]\n  "
    "rate: 0.8\n  predictors:\n    distance: distance.csv\n    people: {file: people.csv, as: origin, "
    "transform: log}\n  coefficients: {distance: -0.5, people: 0.25}\n",
    "continuous.yaml": "continuous:\n  columns: [mass, size]\n  model: OU\n  drift: [[-1, 0.5], [-0.25, "
    "-2]]\n  diffusion: [[1, 0.2], [0.2, 0.5]]\n",
    "regimes.yaml": "continuous: {columns: [mass], model: OU, drift: -1.5, regimes: {simmap: regimes.nwk}}\n",
    "clock.yaml": "sequence: {model: JC}\nclock: {model: strict, dates: date, rate: 0.03}\n",
    "qt.yaml": "sequence: {model: JC}\ndiscrete: {column: place, model: ER}\n"
    "qt: {algorithm: 2, mu: 0.5, lambda: 0.2, nu: 0.5, p: 0.1}\n",
}
COMMANDS = {
    "FASTA": "a.fasta -t t.nwk -m sequence.yaml",
    "PHYLIP": "a.phy -t t.nex -m HKY -p parts.txt",
    "NEXUS": "a.nex -t t.nwk -m JC --fix-lengths -p parts.nex",
    "discrete": "--traits traits.csv -t t.nwk -m discrete.yaml --ancestral",
    "continuous": "--traits traits.csv -t t.nex -m continuous.yaml --ancestral",
    "regimes": "--traits traits.csv -t t.nwk -m regimes.yaml",
    "clock": "a.fasta --traits traits.csv -t t.nwk -m clock.yaml",
    "qt": "a.fasta --traits traits.csv -t t.nwk -m qt.yaml",
}


def files_of(command):
    """Those that the command names, and those that its spec names."""
    named = [word for word in command.split() if word in FILES]
    return named + [name for name in FILES if any(name in FILES[spec] for spec in named)]
