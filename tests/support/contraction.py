"""The FMAs that ptxas forms, written out in PTX, since the virtual GPU runs each instruction as it stands.

PTX lets ptxas fuse a `mul` into an `add` or `sub` if neither names a rounding mode. nvcc leaves it that choice for
every subtraction. ptxas fuses into another block only if a factor is a constant or a parameter. Our own PTX always
names the mode, so this changes only nvcc's.
"""

import re
from collections import Counter

_PRODUCT = re.compile(r"\s*mul((?:\.ftz)?\.f(?:32|64))\s+(%\w+), ([^,]+), ([^,]+);")
_NEGATION = re.compile(r"\s*neg(?:\.ftz)?\.f(?:32|64)\s+(%\w+), (%\w+);")
_SUM = re.compile(r"\s*(add|sub)((?:\.ftz)?\.f(?:32|64))\s+(%\w+), ([^,]+), ([^,]+);")


def contract(ptx):
    return "".join(map(_contract_function, re.split(r"(?=\.entry |\.func )", ptx)))


def _contract_function(text):
    lines = text.split("\n")
    mentions = Counter(re.findall(r"%\w+", text))
    in_sums = Counter(operand for found in map(_SUM.match, lines) if found for operand in {*found.group(4, 5)})
    for found in filter(None, map(_NEGATION.match, lines)):
        in_sums[found[2]] += mentions[found[1]] == in_sums[found[1]] + 1
    parameters = set(re.findall(r"ld\.param\.\w+\s+(%\w+)", text))
    blocks = re.split(r"\$\w+:|\bbra\b", text)

    def is_fused(name, *factors):
        is_in_reach = sum(bool(re.search(rf"{name}\b", block)) for block in blocks) == 1
        has_free_factor = any(factor in parameters or not factor.startswith("%") for factor in factors)
        return mentions[name] == in_sums[name] + 1 and (is_in_reach or has_free_factor)

    products = {}
    for number, line in enumerate(lines):
        if (product := _PRODUCT.match(line)) and is_fused(*product.group(2, 3, 4)):
            # Copies, because a loop may overwrite a factor before the sum.
            kind, name, a, b = product.groups()
            size = kind[-4:]
            lines[number] += f" .reg {size} {name}_a, {name}_b; mov{size} {name}_a, {a}; mov{size} {name}_b, {b};"
            products[name] = f"{name}_a", f"{name}_b"
        elif (negation := _NEGATION.match(line)) and negation[2] in products:
            (a, b), name = products[negation[2]], negation[1]
            size = re.search(r"\.f\d\d", line)[0]
            lines[number] += f" .reg {size} {name}_a; neg{size} {name}_a, {a};"
            products[name] = f"{name}_a", b
        elif (found := _SUM.match(line)) and not products.keys().isdisjoint(found.group(4, 5)):
            lines[number] = _fused(products, *found.groups())
    return "\n".join(lines)


def _fused(products, operation, kind, result, left, right):
    size = kind[-4:]
    (a, b), addend = (products[left], right) if left in products else (products[right], left)
    if operation == "add":
        return f"fma.rn{kind} {result}, {a}, {b}, {addend};"
    if left in products:
        return f"{{ .reg {size} minus; neg{size} minus, {addend}; fma.rn{kind} {result}, {a}, {b}, minus; }}"
    return f"{{ .reg {size} minus; neg{size} minus, {a}; fma.rn{kind} {result}, minus, {b}, {addend}; }}"
