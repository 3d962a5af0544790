"""Which wheels to install for these cards, this driver and this system.

run.py asks before any framework is there: `python -m devicelab.builds.choose torch=2.7 tensorflow=2.19` names the
oldest releases that will do, and prints each `Advice` as JSON.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from devicelab.builds import tables
from devicelab.builds.computer import Computer
from devicelab.builds.judge import build_of, driver_problem, judge, oldest_drivers
from devicelab.builds.pip_command import lacks_its_libraries, pip_words
from devicelab.builds.tables import Release
from devicelab.builds.targets import Capability, dotted, version
from devicelab.hardware.frameworks import Framework, cudnn_for_tensorflow, frameworks

LAST_TF_FOR_WINDOWS = (2, 10)


@dataclass(frozen=True)
class Advice:
    pip: list[str]  # the words after `pip install`, or none if no CUDA build will do
    notes: list[str]  # what was chosen and why, and what it leaves out
    is_installed: bool = False  # whether what is there already does as well
    wheel: Release | None = None


def choose(framework: str, computer: Computer, oldest: str = "0", newest: str | None = None) -> Advice:
    """Of the wheels between two releases, the newest that serves the newest card and as many others as can be."""
    wheels = _offered(framework, computer, oldest, newest)
    cards = computer.capabilities
    if not wheels:
        return Advice([], [_why_none_is_offered(framework, computer, oldest)])
    if not cards:
        wheel = max(wheels, key=lambda wheel: (_driver_suits(wheel, computer), _preference(wheel)))
        notes = [problem.sentences for problem in computer.problems]
        notes.append(f"No NVIDIA card answers, so {wheel.name} is taken unjudged. Once one does, give --gpu again.")
        return Advice(pip_words(wheel, []), notes, wheel=wheel)

    served = {wheel: _cards_served(wheel, computer) for wheel in wheels}
    most = max(served.values(), key=lambda names: (max((cards[name] for name in names), default=()), len(names)))
    if not most:
        return Advice([], [_why_none_runs(wheels, name, capability, computer) for name, capability in cards.items()])
    wheel = max((wheel for wheel in wheels if served[wheel] == most), key=_preference)
    notes = list(_about_the_choice(wheel, most, computer))
    return Advice(pip_words(wheel, [cards[name] for name in most]), notes, wheel=wheel)


def for_set_up(framework: str, computer: Computer, oldest: str, installed: Framework | None = None) -> Advice:
    """The same choice, for run.py's new environment, which need not be made if `installed` does as well."""
    advice = choose(framework, computer, oldest)
    wheel = advice.wheel
    if wheel and wheel.framework == "torch" and wheel.default and not computer.is_windows:
        # PyPI has this very wheel, and many networks reach only a mirror of that. There is no other build to replace.
        advice = replace(advice, pip=[word.partition("+")[0] for word in advice.pip if "==" in word])
    return replace(advice, is_installed=installed is not None and _does_as_well(installed, wheel, computer, oldest))


def _does_as_well(installed: Framework, chosen: Release | None, computer: Computer, oldest: str) -> bool:
    has_cuda = installed.built_for == "CUDA"
    if chosen is None:
        return not has_cuda
    if not has_cuda or not computer.capabilities:
        return has_cuda
    served = _cards_served(chosen, computer)
    if installed.name == "tensorflow":
        cudnn = cudnn_for_tensorflow()
        if cudnn and any(tables.cudnn_lacks(cudnn, computer.capabilities[name]) for name in served):
            return False
    release = dotted(version(installed.version)[:2])
    return any(
        _cards_served(wheel, computer) == served
        for wheel in _offered(installed.name, computer, oldest, release)
        # A TensorFlow release has one CUDA wheel.
        if wheel.version == release and (installed.name == "tensorflow" or wheel.cuda == installed.cuda)
    )


def _offered(framework: str, computer: Computer, oldest: str, newest: str | None) -> list[Release]:
    """Those that pip could install there."""
    if computer.system == "Darwin" or computer.is_jetson:
        return []
    wheels = [wheel for wheel in tables.all_releases(framework) if version(oldest) <= version(wheel.version)]
    if newest:
        wheels = [wheel for wheel in wheels if version(wheel.version) <= version(newest)]
    if computer.is_arm:
        wheels = [twin for twin in map(tables.for_arm, wheels) if twin]
    if computer.is_windows:
        wheels = [
            wheel for wheel in wheels if wheel.on_windows and not lacks_cuda_on_windows(wheel.framework, wheel.version)
        ]
    return [wheel for wheel in wheels if _suits_python(wheel, computer.python)]


def lacks_cuda_on_windows(framework: str, release: str) -> bool:
    return framework == "tensorflow" and version(release)[:2] > LAST_TF_FOR_WINDOWS


def _suits_python(wheel: Release, python: str | None) -> bool:
    if wheel.python is None or python is None:
        return True
    spans = [span.split(" to ") for span in wheel.python.split(", ")]  # such as "2.7, 3.5 to 3.7"
    return any(version(span[0]) <= version(python) <= version(span[-1]) for span in spans)


def _why_none_is_offered(framework: str, computer: Computer, oldest: str) -> str:
    if computer.system == "Darwin":
        return "There is no CUDA for macOS."
    if computer.is_jetson or (computer.is_arm and framework == "tensorflow"):
        return f"The table has no {framework} for it. {_where_to_go(computer)}"
    if framework == "tensorflow" and computer.is_windows:
        return "After 2.10, TensorFlow has no CUDA build for Windows itself, and uses the CPU there. Use WSL 2."
    since = "" if oldest == "0" else f" from {oldest} on"
    return f"The table has no {framework}{since} for Python {computer.python}."


def _where_to_go(computer: Computer) -> str:
    own_builds = computer.own_builds()
    return own_builds.sentences if own_builds else ""


def _preference(wheel: Release) -> tuple[tuple[int, ...], bool, tuple[int, ...]]:
    return version(wheel.version), wheel.default, version(wheel.cuda)


def _driver_suits(wheel: Release, computer: Computer) -> bool:
    floors = oldest_drivers(wheel.cuda, None, computer.is_windows)
    return not (computer.driver and driver_problem(computer.driver, floors, wheel.cuda))


def _cards_served(wheel: Release, computer: Computer) -> list[str]:
    build = build_of(wheel)
    cards = computer.capabilities.items()
    return [name for name, card in cards if judge(build, card, computer.driver, computer.is_windows)[0] != "no"]


def _about_the_choice(wheel: Release, served: list[str], computer: Computer) -> Iterator[str]:
    cards = computer.capabilities
    judged = [judge(build_of(wheel), cards[name], computer.driver, computer.is_windows) for name in served]
    driver = computer.driver
    if driver is None:
        compiles = wheel.ptx_version and any(verdict == "jit" for verdict, _ in judged)
        ptx = build_of(wheel).contents.ptx_version if compiles else None
        floors = oldest_drivers(wheel.cuda, max(cards[name] for name in served), computer.is_windows, ptx)
        driver = f"{max(floors.values(), key=version)} or later"
    yield f"{wheel.name} suits the {' and the '.join(served)}, on driver {driver}."
    yield from (findings[0].sentences for verdict, findings in judged if verdict == "jit")
    if lacks_its_libraries(wheel):
        yield f"It needs CUDA {wheel.cuda} and cuDNN {wheel.cudnn} beside it: conda-forge's cudatoolkit and cudnn."
    if left_out := [name for name in cards if name not in served]:
        uuids = [card.uuid or "<its UUID>" for card in computer.cards if card.name in served]
        yield (
            f"No {wheel.framework} wheel runs on the {' or the '.join(left_out)} as well. "
            f"To hide that, start with CUDA_VISIBLE_DEVICES={','.join(uuids)}."
        )


def _why_none_runs(wheels: list[Release], name: str, capability: Capability, computer: Computer) -> str:
    with_code = [wheel for wheel in wheels if judge(build_of(wheel), capability, None)[0] != "no"]
    none = f"No {wheels[0].framework} from {wheels[0].version} on"
    if not with_code:
        reason = f"{none} has code for the {name}, whose capability is {dotted(capability)}."
        return f"{reason} {_where_to_go(computer)}".strip()
    easiest = min(with_code, key=lambda wheel: version(wheel.cuda))
    _, findings = judge(build_of(easiest), capability, computer.driver, computer.is_windows)
    return f"{none} runs on the {name} as it is. {findings[0].sentences}"


def main(arguments: Sequence[str]) -> None:
    computer, installed = Computer.this_one(), {build.name: build for build in frameworks()}
    advice = {}
    for argument in arguments:
        framework, _, oldest = argument.partition("=")
        advice[framework] = for_set_up(framework, computer, oldest, installed.get(framework))
    print(msgspec.json.encode(advice).decode())


if __name__ == "__main__":
    main(sys.argv[1:])
