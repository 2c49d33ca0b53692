"""The examples in a page of the manual."""

import re


def blocks(page):
    """The language and text of each."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def python_program(page):
    return "\n".join(text for language, text in blocks(page) if language == "python")
