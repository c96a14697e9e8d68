import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from phyloq.cli.main import execute
from phyloq.io.newick import parse_newick
from phyloq.report.results import Results
from phyloq.report.tree_view import tree_view
from tests.io.examples import COMMANDS, FILES

TAXON, STATE = "</script><script>alert(1)</script>", "<img src=x>$a^$&amp;"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.links, self.figures, self.text = html, [], [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href", "xlink:href")]
        self.figures += [value for key, value in attributes if key == "data-figure"]

    def handle_data(self, data):
        self.text += data * (self.lasttag not in ("script", "style"))

    @property
    def tree(self):
        return json.loads(re.search(r'application/json">(.*?)</script>', self.html)[1])


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        Path(name).write_text(content)

    def run(command, prefix="p", page="p.html"):
        assert execute([*command.split(), "-T", "1", "--seed", "1", "--prefix", prefix]) in (0, 3)
        assert execute(["report", prefix]) == 0
        found = Page(Path(page).read_text(encoding="utf-8"))
        assert all(link.startswith(("#", "data:")) for link in found.links)
        for figure in re.findall(r"<figure>(<svg.*?</svg>)", found.html, re.DOTALL):
            ElementTree.fromstring(figure)
        return found

    return run


@pytest.mark.parametrize(
    ("command", "figures", "words"),
    [
        ("a.fasta --alrt 100", ["model_ranking"], ["chosen by BIC", "heuristic", "Guindon"]),
        (COMMANDS["FASTA"] + " --intervals laplace", ["estimates"], ["Tavaré", "Yang (1994)", "curvature"]),
        (
            COMMANDS["discrete"],
            ["rates", "jumps", "time_in_state"],
            ["Lemey", "at the given parameter values"],
        ),
        (COMMANDS["continuous"], ["drift", "eigenvalues", "flow.mass.size"], ["Ornstein-Uhlenbeck process"]),
        ("a.fasta -m JC --method mcmc --chains 2 --draws 20", ["traces"], ["Topologies were sampled"]),
        (COMMANDS["regimes"], ["flow.mass"], ["Half-lives"]),
        (COMMANDS["clock"], ["root_to_tip"], ["molecular clock"]),
        (COMMANDS["qt"], ["qt_branches"], ["Senderov"]),
        (
            "--traits traits.csv -t t.nwk -m gp.yaml --chains 2 --draws 20",
            ["curve.distance", "traces"],
            ["2 chains of 20 draws", "did not converge"],
        ),
    ],
)
def test_each_kind_of_run_gets_its_figures_and_methods(report, command, figures, words):
    Path("gp.yaml").write_text("discrete: {column: place, model: gp, predictors: {distance: distance.csv}}")
    page = report(f"fit {command}")
    assert [name for name in figures if name not in page.figures] == []
    assert [word for word in words if word not in page.text] == []
    assert sorted(page.tree["names"]) == ["ant", "bee", "cod", "dog", "eel", "fox"]


def test_a_dated_tree_is_drawn_against_the_calendar(report):
    tree = report("fit " + COMMANDS["clock"]).tree
    assert tree["axis"] == "Date"
    assert tree["x"][tree["names"].index("fox")] == pytest.approx(2016 + 58.5 / 366, abs=1e-5)


def test_a_simulation_shows_its_true_history(report):
    Path("s.yaml").write_text("discrete: {column: x, model: ER, states: [u, v], rate: 5}")
    tree = report("simulate -m s.yaml -t t.nwk --history").tree
    scheme = tree["colourings"][0]
    assert max(len(history or ()) for history in scheme["histories"]) > 1
    for node, above in enumerate(tree["parent"][:-1]):
        states, durations = zip(*scheme["histories"][node], strict=True)
        assert (states[0], states[-1]) == (scheme["index"][above], scheme["index"][node])
        assert sum(durations) == pytest.approx(tree["x"][node] - tree["x"][above])


def test_a_batch_lists_its_fits(report):
    page = report("fit a.fasta a.phy -t t.nwk -m JC", "out/", "out/summary.html")
    assert "a_fasta" in page.text and "a_phy" in page.text


def test_what_is_no_result_is_refused(report, capsys):
    Path("other.json").write_text("[1]")
    assert execute(["report", "absent"]) == execute(["report", "other"]) == 2
    assert re.search("no absent.json.*not a result", capsys.readouterr().err, re.DOTALL)


def test_the_layout_keeps_clades_together_and_knows_a_trait_from_a_time():
    tree = parse_newick("(((a:1,b:1):1,c:2):1,d:3);")
    view = tree_view(Results(Path("p"), "fit", {}, tree, {"age": np.arange(7.0).tolist()}))
    assert view["y"] == [2, 3, 1, 0, 2.5, 1.75, 0.88]
    assert (view["first"][5], view["last"][5]) == (1, 3)
    assert view["axis"] == "Distance from the root" and view["colourings"][0]["name"] == "age"


@pytest.fixture
def page_with_markup_in_names(report):
    Path("t.nwk").write_text(FILES["t.nwk"].replace("ant", f"'{TAXON}'"))
    Path("traits.csv").write_text(
        FILES["traits.csv"].replace("ant", TAXON).replace("Chad", STATE).replace("place", "<i>")
    )
    return report("fit --traits traits.csv --columns <i> -t t.nwk -m ER --ancestral")


def test_names_stay_text(page_with_markup_in_names):
    page = page_with_markup_in_names
    assert page.tags.count("script") == 3 and not {"img", "i"} & set(page.tags)
    assert TAXON in page.tree["names"] and STATE in page.text


def test_a_browser_draws_the_tree_without_errors(page_with_markup_in_names, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    options = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    options += "--disable-component-update --disable-sync --enable-logging=stderr --dump-dom"
    options += " --no-sandbox" * (os.geteuid() == 0)
    command = [
        browser,
        *options.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "p.html").as_uri(),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    drawn = Page(re.search(r'<svg id="tree-view".*?</svg>', done.stdout, re.DOTALL)[0])
    assert TAXON in drawn.text and STATE in drawn.text and "path" in drawn.tags
    assert "CONSOLE" not in done.stderr
