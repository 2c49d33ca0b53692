"""Which headers a text may ask `__has_include` about."""

import pytest

from fatbin.builder.has_include import probes_in

pytestmark = pytest.mark.pure


@pytest.mark.parametrize(
    ("text", "headers"),
    [
        ('#if __has_include("a b.h") || __has_include_next ( <x/y.h> )', {"a b.h", "x/y.h"}),
        ("#if __has_\\\ninclude(/* why */ <a.h>)", {"a.h"}),
        ('#if __has_embed("table.bin" limit(4))', {"table.bin"}),
        ("#define HAS(x) __has_include(x)\n#define AGAIN(...) HAS(__VA_ARGS__)\n#if AGAIN(<a.h>)", {"a.h"}),
        ("#ifndef __has_include\n#define __has_include(x) 0\n#endif // __has_include", set()),
        ("#if defined(__has_include)\n// __has_include(NAME)", set()),
    ],
)
def test_names_are_read_from_the_text(text, headers):
    assert probes_in([text.encode()], []).headers == headers


@pytest.mark.parametrize(
    "text",
    [
        "#if __has_include(NAME)",
        "#if __has_include(QUOTE(a.h))",
        "#define HAS(x) __has_include(#x)",
        "#define HAS(x) __has_include(<lib/x.h>)",
        "#define HAS __has_include",
        "#define HAS(x) __has_include(x)\n#if HAS(NAME)",
        "#define HAS(x) __has_include(x)\n#if HAS(<FOLDER/a.h>)",
        "#define HAS(x) __has_include(x)\n#define folder other\n#if HAS(<folder/a.h>)",
    ],
)
def test_a_computed_name_is_unknown(text):
    assert probes_in([text.encode()], []) is None


def test_a_macro_from_a_precompiled_header_is_followed():
    macros = probes_in([b"#define HAS(x) __has_include(x)"], []).macros
    assert probes_in([b"#if HAS(<a.h>)"], macros).headers == {"a.h"}
