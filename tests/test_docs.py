"""The manual's examples run, and its links lead somewhere."""

import importlib
import inspect
import json
import re
from pathlib import Path

import pytest
from torch import nn

import sb3_reinforce
from processes import make_torchrun_command, run_process
from sb3_reinforce import REINFORCE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PUBLIC_MODULES = [
    f"sb3_reinforce{name}" for name in ("", ".book", ".update", ".features", ".soap", ".presets")
]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch.distributions.Distribution._validate_args", True)  # undoes the export's switch
    if "DistributedREINFORCE" in code:
        Path("script.py").write_text(code)
        run_process(make_torchrun_command("script.py"), tmp_path)
    else:
        exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_chapter_quotes_the_source_as_it_stands():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "sb3_reinforce").rglob("*.py"))
    quotes = re.findall(
        r"```py\n(.*?)```", (ROOT / "docs" / "explanation" / "chapter.md").read_text("utf-8"), re.DOTALL
    )
    assert quotes
    assert [line for quote in quotes for line in quote.splitlines() if line.strip() not in source] == []


def test_the_oldest_constraints_are_the_lower_bounds():
    bounds = re.findall(r"^ +([\w-]+)>=([\d.]+)", (ROOT / "setup.cfg").read_text("utf-8"), re.MULTILINE)
    oldest = re.findall(
        r"^([\w-]+)==(.+)", (ROOT / "constraints-oldest.txt").read_text("utf-8"), re.MULTILINE
    )
    assert {name for name, _ in set(bounds) ^ set(oldest)} == {
        "minigrid",
        "popgym",
        "pyvrp",
        "rl4co",
        "tianshou",
    }  # for benchmarks


def test_the_api_reference_has_every_public_module():
    text = (ROOT / "docs" / "reference" / "api.md").read_text("utf-8")
    assert sorted(re.findall(r"^::: (.*)", text, re.MULTILINE)) == sorted(PUBLIC_MODULES)
    filters = "|".join(map(json.loads, re.findall(r'^ +- (".*")', text, re.MULTILINE)))
    assert filters
    assert [name for name in sb3_reinforce.__all__ if not re.search(filters, name)] == []


def test_every_example_in_a_guide_asserts_something():
    guides = "".join(page.read_text("utf-8") for page in PAGES if page.parent.name == "guides")
    blocks = re.findall(r"```python\n(.*?)```", guides, re.DOTALL)
    assert blocks
    assert [code for code in blocks if "assert " not in code] == []


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_public_docstrings_give_the_parameters_and_the_result(module):
    module, missing = importlib.import_module(module), []
    for public in filter(callable, map(vars(module).get, module.__all__)):
        members = [member for name, member in inspect.getmembers(public, inspect.isroutine) if name[0] != "_"]
        ours = [
            each for each in members if (getattr(each, "__module__", "") or "").startswith("sb3_reinforce")
        ]
        # A method that overrides one of another library, or of a public base class, is documented there.
        for each in [public, *(member for member in ours if member.__doc__ or not inspect.getdoc(member))]:
            text, signature = inspect.getdoc(each) or "", inspect.signature(each)
            if inspect.isclass(each):
                text = "".join(
                    base.__doc__ or "" for base in each.__mro__ if base.__module__.startswith("sb3_reinforce")
                )
            is_inherited = inspect.isclass(each) and each.__init__ is nn.Module.__init__
            names = () if is_inherited else signature.parameters.keys() - {"self"}
            missing += [(each.__qualname__, name) for name in names if f":param {name}:" not in text]
            has_result = not inspect.isclass(each) and signature.return_annotation is not None
            if not text or (has_result and ":return:" not in text and not text.startswith("Return")):
                missing.append((each.__qualname__, "result"))
    assert missing == []


def test_the_manual_names_every_parameter_and_policy():
    text = (ROOT / "docs" / "reference" / "parameters.md").read_text("utf-8")
    names = inspect.signature(REINFORCE).parameters.keys() - {"policy", "env", "_init_setup_model", "unknown"}
    assert [name for name in [*names, *REINFORCE.policy_aliases] if f"`{name}`" not in text] == []
