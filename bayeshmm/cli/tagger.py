"""`bayeshmm tagger train | tag | evaluate`."""

import json as json_module
import math
import sys
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from bayeshmm.atomic import replacing
from bayeshmm.cli.console import allowing_closed_pipe
from bayeshmm.cli.paths import check_paths
from bayeshmm.errors import DataError

app = App(name="tagger", help="Train and run a part-of-speech tagger.", result_action="return_value")

Column = Literal["upos", "xpos"]
TaggedFormat = Literal["conllu", "slash"]
Flag = Annotated[bool, Parameter(negative="")]


@app.command
def train(
    *files: str,
    out: Path,
    column: Column = "upos",
    format: TaggedFormat | None = None,
    order: int = 2,
    smoothing: Literal["backoff", "witten-bell", "additive", "none"] = "backoff",
    pseudocount: float = 1.0,
    untagged: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    em_iterations: int = 1,
    untagged_weight: float = 1.0,
) -> None:
    """Train a tagger and save it.

    Parameters
    ----------
    files
        Tagged sentences, gzipped or not; - is standard input.
    out
        Where to save the tagger.
    column
        The CoNLL-U column to learn.
    format
        By default conllu for a .conllu or .conllu.gz file, and otherwise slash: word/TAG, a sentence a line.
    order
        How many earlier tags a tag depends on: 1 or 2.
    smoothing
        All but backoff give the textbook bigram model, and need --order 1.
    pseudocount
        What additive smoothing adds to every count.
    untagged
        A CoNLL-U or tokenised text file to learn from as well, by EM. May be repeated.
    em_iterations
        How many times to count the untagged text.
    untagged_weight
        What an untagged word counts for, where a tagged one counts for 1.
    """
    if not files:
        raise DataError("Name a file of tagged sentences to train on, or - for standard input.")
    check_paths([*files, *untagged], out=out)
    from bayeshmm import tagging

    tagger = tagging.train(
        chain.from_iterable(tagging.read_tagged(file, format, column) for file in files),
        order,
        smoothing=smoothing,
        pseudocount=pseudocount,
        untagged=chain.from_iterable(map(tagging.read_untagged, untagged)) if untagged else None,
        em_iterations=em_iterations,
        untagged_weight=untagged_weight,
        column=column,
    )
    tagger.save(out)
    print(f"Saved {tagger} to {out}", file=sys.stderr)


@app.command
def tag(
    model: Path,
    file: str = "-",
    /,
    *,
    out: str = "-",
    column: Column | None = None,
    format: Literal["conllu", "slash", "text"] | None = None,
) -> None:
    """Tag sentences. CoNLL-U comes back with one column changed, and other text as word/TAG.

    Parameters
    ----------
    model
        A saved tagger.
    file
        The sentences, gzipped or not; - is standard input.
    out
        Where to write, gzipped if the name ends in .gz; - is standard output.
    column
        The CoNLL-U column to fill: by default the one that the tagger learnt.
    format
        By default conllu for a .conllu or .conllu.gz file, and otherwise text: a sentence a line, with
        spaces between its words.
    """
    check_paths([model], out=None if out == "-" else out)
    from bayeshmm import tagging
    from bayeshmm.tagging.formats import format_of, read_sentences, writing
    from bayeshmm.tagging.sentences import batches

    tagger = tagging.load(model)
    target = column or tagger.column or "upos"
    sentences = read_sentences(file, format_of(file, format, "text"), target, need_tags=False)
    typed = file == "-" and sys.stdin.isatty()
    groups = ([line] for line in sentences) if typed else batches(sentences, lambda each: len(each.words))
    with allowing_closed_pipe(), writing(out) as output:
        for group in groups:
            tagged = zip(group, tagger.tag([sentence.words for sentence in group]), strict=True)
            output.write("".join(sentence.with_tags(tags) for sentence, tags in tagged).encode())
            output.flush()


@app.command
def evaluate(
    model: Path,
    file: str,
    /,
    *,
    column: Column | None = None,
    format: TaggedFormat | None = None,
    per_tag: Flag = False,
    plot: Path | None = None,
    json: Flag = False,
) -> None:
    """Score a tagger against gold tags: overall, on known words and on unknown ones.

    Parameters
    ----------
    model
        A saved tagger.
    file
        Tagged sentences, gzipped or not; - is standard input.
    column
        The CoNLL-U column of gold tags: by default the one that the tagger learnt.
    format
        By default conllu for a .conllu or .conllu.gz file, and otherwise slash: word/TAG, a sentence a line.
    per_tag
        Print each tag's precision, recall and F1 too.
    plot
        Save a picture of the mistakes, as .png, .svg or .pdf.
    json
        Print one JSON object.
    """
    check_paths([model, file], plot=plot)
    from bayeshmm import tagging

    tagger = tagging.load(model)
    scores = tagger.evaluate(tagging.read_tagged(file, format, column or tagger.column or "upos"))
    if json:
        names = ("accuracy", "known_accuracy", "unknown_accuracy", "num_words", "num_unknown")
        report = {name: None if math.isnan(value := getattr(scores, name)) else value for name in names}
        if per_tag:
            report["per_tag"] = json_module.loads(scores.per_tag().to_json(orient="index"))
        print(json_module.dumps(report))
    else:
        print(scores)
        if per_tag:
            print(f"\n{scores.per_tag().to_string(float_format='{:.3f}'.format, na_rep='-')}")
    if plot is not None:
        with replacing(plot) as scratch:
            scores.plot_confusion().figure.savefig(scratch, dpi=150)
