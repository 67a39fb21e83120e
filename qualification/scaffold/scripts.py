"""Which of a project's Python files train, how likely each is the main one, and how it is started."""

import ast
import posixpath
import re
from pathlib import PurePosixPath

from qualification.scaffold import sources
from qualification.scaffold.sources import Texts

_TRAINING_WORD = re.compile(r"(?:pre|post)?train(?:ing|er)?|finetun(?:e|ing)|fit|sft|dpo|grpo|ppo|kto|rloo")
# A benchmark takes backward passes too, and a tokenizer is trained too.
_NEVER_TRAINING = re.compile(r"bench(?:marks?|marking)?|profil(?:e|er|ing)|tok|tokenizer|bpe")
_OTHER_JOB = re.compile(
    r"eval(?:s|uate|uation)?|test|sampl(?:e|er|ing)|generate|infer(?:ence)?|predict|chat|serve|plot|visuali[sz]e"
)
_HANDLES_FILES = re.compile(r"convert|export|merge|prepare|preprocess|download|upload|tokenize")
_DATA = re.compile(r"data(?:sets?)?|corpus|split")
_SIDE_FOLDER = re.compile(
    r"examples?|tutorials?|demos?|extensions?|contrib|experimental|legacy|archive|third_party|dev"
)
_MAY_TRAIN = re.compile(r"\.(?:backward|fit|learn|train)\(|LightningCLI\(")
_OUTPUT = re.compile(r"--(?:out|output|save|run)(?:[_-]?(?:dir|path|folder))?")


def _has_word(pattern: re.Pattern[str], text: str) -> bool:
    return any(map(pattern.fullmatch, re.findall("[a-z]+", re.sub("fine[_-]tun", "finetun", text.lower()))))


def is_named_for_training(name: str) -> bool:
    """Not so `make_sft_data.py` or `data/sft.py`."""
    is_about_data = _has_word(_DATA, name)
    return _has_word(_TRAINING_WORD, PurePosixPath(name).stem) and not is_about_data and not has_other_job(name)


def has_other_job(name: str) -> bool:
    """By its name. `chat_sft.py` and `train_eval.py` train, but `convert_sft.py` and `eval_ppo.py` do not."""
    stem = PurePosixPath(name).stem
    if _has_word(_NEVER_TRAINING, name) or _has_word(_HANDLES_FILES, stem):
        return True
    if re.match("eval|plot|infer|sample|generate", stem):
        return True
    return _has_word(_OTHER_JOB, stem) and not _has_word(_TRAINING_WORD, stem)


def is_on_the_side(name: str) -> bool:
    return any(map(_SIDE_FOLDER.fullmatch, PurePosixPath(name).parts[:-1]))


def unlikeliness(name: str) -> tuple[int, int]:
    """Of several stages, the one that needs no other's checkpoint comes first."""
    stem = PurePosixPath(name).stem.lower()
    patterns = (r"^train$", r"^(?:main|run)$|pre_?train|base_train", r"fine_?tun|sft", r"train", r"")
    return next(place for place, pattern in enumerate(patterns) if re.search(pattern, stem)), name.count("/")


def trains(text: str) -> bool:
    if not _MAY_TRAIN.search(text):
        return False
    packages = {name.partition(".")[0] for name in sources.imports(text)}
    made = (node for node in sources.nodes(text) if isinstance(node, ast.Assign))
    trainers = {sources.dotted(node.targets[0]) for node in made if sources.dotted(node.value).endswith("Trainer")}
    for call in sources.calls(text):
        owner, _, method = sources.dotted(call.func).rpartition(".")
        # Any module has a `train`, and scikit-learn's estimators have a `fit`.
        is_trainer = owner in trainers or owner.lower().endswith("trainer")
        if method in ("backward", "learn", "LightningCLI") or (is_trainer and method in ("train", "fit")):
            return True
        if method == "fit" and packages & {"torch", "sentence_transformers", "fastai"} and "sklearn" not in packages:
            return True
    return False


def _is_program(text: str) -> bool:
    body = getattr(sources.nodes(text)[0], "body", []) if sources.nodes(text) else []
    return any(
        isinstance(statement, ast.For | ast.While | ast.With | ast.If)
        or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call))
        for statement in body
    )


def _trains_through(name: str, training: set[str], texts: Texts) -> bool:
    """A script may import the training module only for its model, so its name or a call must speak of training too."""
    if not training.intersection(sources.imported_files(name, texts)):
        return False
    if is_named_for_training(name) or re.match("main|run|__main__", PurePosixPath(name).stem):
        return True
    called = (used.rpartition(".")[2] for used in sources.used_names(texts[name]))
    return any(re.fullmatch(r"\w*Trainer|train|fit", last) for last in called)


def find(texts: Texts) -> list[str]:
    """The programs that train, themselves or through a module of the project."""
    python = [name for name in texts if name.endswith(".py") and not has_other_job(name)]
    training = {name for name in python if trains(texts[name])}
    # Parsing every file of a large project is slow.
    stems = {PurePosixPath(name.removesuffix("/__init__.py")).stem for name in training}
    return [
        name
        for name in python
        if name in training or (any(stem in texts[name] for stem in stems) and _trains_through(name, training, texts))
        if _is_program(texts[name]) and not name.endswith("__init__.py")
    ]


def needed_arguments(text: str) -> list[str] | None:
    """Those without which the script does not start, or None if only its user can give them."""
    words = []
    for call in sources.calls(text):
        if getattr(call.func, "attr", "") != "add_argument" or not call.args:
            continue
        options = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
        option = ast.unparse(call.args[-1]).strip("'\"")
        is_positional = not ast.unparse(call.args[0]).lstrip("'\"").startswith("-")
        if options.get("required") == "True" or (is_positional and options.get("nargs") not in ("'?'", "'*'")):
            if not _OUTPUT.fullmatch(option):
                return None
            words += [option, "{out}"]
    return words


def _runs_as_module(script: str, texts: Texts) -> bool:
    folder = posixpath.dirname(script)
    if not folder or f"{folder}/__init__.py" in texts:
        return bool(folder)
    if "sys.path" in texts[script] or not all(map(str.isidentifier, script.removesuffix(".py").split("/"))):
        return False
    # Started by its path, it would not find the modules at the top of the project.
    absolute = (name for name in sources.imports(texts[script]) if not name.startswith("."))
    homes = ((sources.file_of(name, texts, folder), sources.file_of(f".{name}", texts, folder)) for name in absolute)
    return any(home and not beside and not home.startswith("src/") for home, beside in homes)


def started(script: str, texts: Texts) -> list[str]:
    module = script.removeprefix("src/").removesuffix(".py").removesuffix("/__main__").replace("/", ".")
    program = ["-m", module] if _runs_as_module(script, texts) else [script]
    # Such a script asks for the variables that only a launcher sets.
    distributed = re.search(r"^\s{0,4}(?:[\w.]+\.)?init_process_group\(", texts[script], re.MULTILINE)
    return ["torchrun", "--standalone", "--nproc-per-node", "2", *program] if distributed else ["{python}", *program]
