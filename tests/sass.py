"""The machine code of the installed CUDA extension, as kernels, loops and instructions."""

import importlib.machinery
import os
import re
import shutil
import subprocess
import sysconfig
from collections import Counter
from pathlib import Path

import fastmlp
import pytest

INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?([^;]+);")
JUMP = re.compile(r"BRA.* 0x([0-9a-f]+)")


def kernels(pattern):
    """The kernels whose mangled name matches, each as {address: instruction}.

    They are those of the newest architecture that was built.
    """
    newest = max(map(int, re.findall(r"sm_(\d+)", _dump("--list-elf"))))
    if newest < 80:
        pytest.skip("the extension was built for no GPU with cp.async and bfloat16")
    architecture = f"--gpu-architecture=sm_{newest}"
    names = re.findall(r"Function (\w+):", _dump(architecture, "--dump-resource-usage"))
    wanted = [name for name in names if re.search(pattern, name)]
    assert wanted, f"no kernel matches {pattern}"
    text = _dump(architecture, "--dump-sass", f"--function={','.join(wanted)}")
    return {
        code.split()[0]: {int(at, 16): each.strip() for at, each in INSTRUCTION.findall(code)}
        for code in text.split("Function :")[1:]
    }


def loops(kernel, marked_by):
    """The instructions of each innermost loop that holds all the opcodes `marked_by`."""
    spans = []
    for end, instruction in kernel.items():
        if (jump := JUMP.match(instruction)) and (start := int(jump[1], 16)) < end:
            body = [each for at, each in kernel.items() if start <= at <= end]
            if all(count(body, opcode) for opcode in marked_by):
                spans.append((start, end, body))
    return [
        body
        for start, end, body in spans
        if not any(start <= a and b <= end and (a, b) != (start, end) for a, b, _ in spans)
    ]


def count(instructions, pattern):
    """How many have an opcode, with its modifiers, that starts with a regular expression."""
    opcodes = Counter(each.split()[0] for each in instructions)
    return sum(n for opcode, n in opcodes.items() if re.match(pattern, opcode))


def _dump(*options):
    extension = importlib.machinery.PathFinder.find_spec("_cuda", list(fastmlp.__path__))
    if extension is None:
        pytest.skip("fastmlp was built without CUDA")
    from_pip = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    path = os.pathsep.join([str(from_pip), os.environ["PATH"]])
    if not (tool := shutil.which("cuobjdump", path=path)):
        pytest.skip("needs cuobjdump and nvdisasm")
    command, environment = [tool, *options, extension.origin], os.environ | {"PATH": path}
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True
    ).stdout
