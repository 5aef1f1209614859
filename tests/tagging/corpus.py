"""A few model-labelled sentences, written for these tests."""

TEXT = """
The/DET baker/NOUN lifts/VERB a/DET tray/NOUN ./PUNCT
A/DET heron/NOUN watches/VERB the/DET pond/NOUN ./PUNCT
They/PRON record/VERB the/DET songs/NOUN ./PUNCT
The/DET record/NOUN spins/VERB ./PUNCT
We/PRON lead/VERB the/DET old/ADJ horses/NOUN
The/DET lead/NOUN pipe/NOUN leaks/VERB ./PUNCT
Old/ADJ watches/NOUN tick/VERB ./PUNCT
We/PRON paint/VERB 3/4/ADJ pipes/NOUN ./PUNCT
They/PRON mend/VERB a/DET small/ADJ record/NOUN ./PUNCT
"""
TAGGED = [[tuple(token.rsplit("/", 1)) for token in line.split()] for line in TEXT.strip().splitlines()]
WORDS = [[word for word, _ in sentence] for sentence in TAGGED]
TAGS = [[tag for _, tag in sentence] for sentence in TAGGED]

CONLLU = (
    "# text = They record the songs.\n"
    "1\tThey\tthey\tPRON\tPRP\tCase=Nom\t2\tnsubj\t_\t_\n"
    "2-3\trecordthe\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "2\trecord\trecord\tVERB\tVBP\tb=1|A=2\t0\troot\t_\t_\n"
    "3\tthe\tthe\tDET\tDT\t_\t4\tdet\t_\t_\n"
    "3.1\tgone\tgo\tX\tXX\t_\t_\t_\t2:conj\t_\n"
    "4\tsongs\tsong\tNOUN\tNNS\t_\t2\tobj\t_\tSpaceAfter=No\n"
    "5\t.\t.\tPUNCT\t.\t_\t2\tpunct\t_\t_\n"
    "\n"
    "#a comment without a key\n"
    "1\tThe\tthe\tDET\tDT\t_\t2\tdet\t_\t_\n"
    "2\t10 000\t_\tNOUN\tNN\t_\t0\troot\t_\t_\n"
    "\n"
)
