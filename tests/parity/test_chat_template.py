"""Reins's chat templates against Transformers' apply_chat_template, and so against Jinja itself."""

import itertools
import random

import pytest
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tests.support.probes import ask


def message(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(name, arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


SYSTEM = message("system", " Be <brief> & 'kind'.\n")
USER = message("user", "  What is 2 + 2? ¿四? 🙂\n")
THOUGHT = message("assistant", "<think>\nTwo and two.\n</think>\n\nFour.")
WEATHER = call("weather", {"city": 'Zürich "old"', "days": 2, "step": 0.5, "exact": True, "at": None})
CONVERSATIONS = [
    [USER],
    [SYSTEM, USER],
    [message("system", "Quick. /no_think"), USER, message("assistant", "4")],
    [SYSTEM],
    [USER, USER],
    [USER, message("assistant", "")],
    [USER, THOUGHT, USER, THOUGHT],
    [SYSTEM, USER, THOUGHT, USER],
    [USER, message("assistant", "4", reasoning_content="\nEasy.\n")],
    [USER, message("assistant", "", tool_calls=[WEATHER]), message("tool", "sunny"), THOUGHT],
    [USER, message("assistant", "Wait.", tool_calls=[WEATHER, WEATHER]), message("tool", "a"), message("tool", "b")],
    [USER, message("assistant", None, tool_calls=[call("f", '{"a": 1}')] * 2), message("tool", "1"), THOUGHT],
    [USER, message("assistant", "", tool_calls=[call("search", {"query": "x"})]), message("ipython", {"hits": [1]})],
    [USER, THOUGHT, message("user", "<tool_response>\n1\n</tool_response>"), THOUGHT],
    [message("user", [{"type": "image"}, {"type": "text", "text": " What? "}, {"type": "video"}])],
    [message(role, [{"type": "text", "text": role}]) for role in ("system", "user", "assistant")],
]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "enum": ["é", "<b>"]}, "x": {}}, "required": []}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "It's\nnice", "parameters": SCHEMA}}] * 2
VARIABLES = [
    {},
    {"enable_thinking": False, "add_vision_id": True, "date_string": "1 Jan 2030", "bos_token": "[B]"},
    {"tools": TOOLS},
    {"tools": TOOLS, "tools_in_user_message": False, "builtin_tools": ["search", "code_interpreter"]},
]

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, 7.5 // 2, -7.5 % 2, true + 1, +n, -n
1.0, 0.1 + 0.2, 1e16, 1e15, 1.5e-5, 0.0001, -0.0, 1_000, 1e3, 123456789.125
none, None, true, False, [], (), (1,), {}, {'a': [1, (2, 3)], 4: none}, [nobody]
["it's", 'say "x"', 'both \' "', 'a\nb\t\\', 'é\x00\u200b\U0001F642\xa0', '\q\101', 'a' "b"]
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' < 'b', [1, 2] < [1, 3], [1] <= [1]
(1,) == [1], {'a': 1, 'b': 2} == {'b': 2, 'a': 1}
'b' in 'abc', '' in '', 4 not in xs, 'k' in d, 1 in nobody, nobody == nobody, nobody == none, not 1 == 2
0 or 'x', 1 and [], none or none, '' and 1 / 0, 1 if n else 2, 1 if not n else 2 if n else 3, (1 if false) ~ ''
1 ~ 'a' ~ none ~ nobody ~ [1], 'ab' * 2, 2 * [1], 'a' * -1, [1] + xs, 'a' + 'b' ~ 1
xs[::-1], xs[1:], xs[:-1], xs[-9:9], xs[::2], xs[2:0:-1], xs[5:], xs[none:2], xs[-1], xs[9] is defined, xs.0
s[::-1], s[1:3], s[-2:], s[::3], s[4:1:-2], s[1], s[-1], s[99] is defined, ''[::-1], s | length
d.k, d['k'], d.zz is defined, d['items'], d.items is callable, d.get('zz'), d.get('zz', 3)
d.get('k'), none.a is defined
d.items() | list, d.keys() | list, d.values() | list, d | list, d | items | list, nobody | items | list
s.upper(), s.lower(), s.title(), s.capitalize(), s | title, "it's a-b" | title, "it's a-b".title(), 1 | upper
' a b  c '.split(), ' a b  c '.split(none, 1), 'a,b,,c'.split(','), 'a,b,c'.split(',', maxsplit=1), ''.split(',')
'a,b,c'.rsplit(',', 1), ' a b c '.rsplit(none, 1), 'a\r\nb\n\nc\x0b'.splitlines(), 'a\nb'.splitlines(true)
'\u3000 a\x1f\n'.strip(), 'xyaéx'.strip('xé'), ' a '.lstrip(), ' a '.rstrip(), ' a ' | trim
none | trim, 'xax' | trim('x')
s.startswith('Gr'), s.endswith(('x', '界')), s.find('ß'), s.rfind('e'), s.find('?'), s.count('e'), ' '.isspace()
'aXbX'.replace('X', '--'), 'aaa'.replace('a', 'b', 2), 'éb'.replace('', '.'), 121 | replace(1, 3), '-'.join(['a', 'b'])
'ab'.removeprefix('a'), 'ab'.removesuffix('b'), 'ab'.removesuffix('a'), xs.index(1), xs.count(3)
'%s is %d%%' % ('a', 1), '%s' % xs, '%s-%s' | format(1, none), '{} {{}} {x}'.format(1, x=[2]), '{1}{0}'.format('a', 'b')
xs | first, xs | last, s | first, [] | first is defined, xs | reverse | list, s | reverse, xs | count, nobody | length
xs | sort, xs | sort(reverse=true), ['b', 'A', 'a'] | sort, people | sort(attribute='age'), xs | min, xs | max, xs | sum
d | dictsort, {'b': 1, 'a': 2} | dictsort(by='value'), ['a', 'A', 'b'] | unique | list, people | sum(attribute='age')
xs | select('odd') | list, xs | reject('gt', 1) | list, [0, 1, ''] | select | list, xs | select('in', [1, 2]) | join
people | selectattr('age', '>=', 30) | map(attribute='name') | join(', '), people | rejectattr('pet') | list
people | map(attribute='pet', default='-') | list, xs | map('string') | map('replace', '1', 'x') | list
people | join('/', attribute='name'), 'y' if [] | select else 'n', [[1, 2]] | map(attribute='1') | list
nobody | default('x'), '' | default('x'), '' | d('x', true), none | default('x'), nobody | default
'3' | int, ' 3.7 ' | int, 'x' | int, 'x' | int(5), -3.7 | int, none | int, '1.5' | float
'x' | float, n | float, -n | abs
2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), 2.9 | round(method='floor'), 3 | round
'a\nb\n\nc\n' | indent(2), 'a\n\nb' | indent('>', true, true), '' | indent, xs | string, s | list
('<"a">' | e) ~ '&', ('<' + '<b>' | safe) | string ~ '', '<' ~ '<b>' | safe
d | tojson, people | tojson(indent=2), [[], {}] | tojson(indent=0), {1: 1.0, none: (true,)} | tojson
s | tojson, '🙂\x7f\x01\b"\\/é' | tojson(ensure_ascii=true), d | tojson(separators=(',', ':'), sort_keys=true)
range(3) | list, range(1, 8, 3) | list, range(3, 0, -1) | list, dict(a=1), namespace(a=1).a, namespace({'b': 2}).b
n is odd, n is even, n is divisibleby 7, n is divisibleby(2)
n is not none, 'a' is lower, 'A1' is upper, 1 is sameas true
strftime_now('%Y') | length, strftime_now is defined, bos_token, eos_token, pad_token is defined, tools, documents
nobody.x
nobody + 1
'a' + 1
'a' + none
1 in 'a'
1 < 'a'
1 / 0
n[1:]
xs[::0]
n | length
xs | select | length
nobody | tojson
xs.append(1)
s.split('')
','.join(xs)
range(200000) | length
""".strip().splitlines()
TYPE_TESTS = "defined undefined none boolean true false integer float number string mapping iterable sequence"

STATEMENTS = [
    *(
        f"{{% for v in [nobody, none, true, 0, 1.5, '', [], d] %}}{{{{ v is {t} }}}}{{% endfor %}}"
        for t in TYPE_TESTS.split()
    ),
    "{% for x in [1, 2, 3][::-1] %}{{ x }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last, "
    "loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b'), loop.depth }}{% endfor %}",
    "{% for x in nobody %}a{% else %}b{% endfor %}{% for c in s %}{{ c }}.{% endfor %}",
    "{% for k, v in d | items %}{{ k }}={{ v }}{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}{% elif x > 5 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% for a in xs %}{% for b in xs %}{{ loop.index }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set a = 0 %}{% for x in xs %}{{ a }}{% set a = a + x %}{{ a }}{% endfor %}{{ a }}{{ x }}",
    "{% set ns = namespace(a=0) %}{% for x in xs %}{% set ns.a = ns.a + x %}{% endfor %}{{ ns.a }}{{ ns['a'] }}",
    "{% if n %}{% set a, b = 1, 2 %}{% endif %}{{ b }}{% set n = n + 1 %}{{ n }}",
    "{% set a | trim | upper %} x{{ n }} {% endset %}[{{ a }}]{% set b %}y{% endset %}{{ b }}",
    "{% filter upper | replace('A', '-') %}abc{% endfilter %}{% with n = 1, m = n %}{{ n, m }}{% endwith %}{{ n }}",
    "{% macro f(a, b=a ~ '!', c=none) %}{{ a, b, c, n }}{% endmacro %}{{ f(1) }}{{ f(1, c=2) | length }}{{ f() }}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{{ x }}{% endmacro %}{% for x in [1] %}{{ f(40) }}{% endfor %}",
    "{% generation %}a{% set n = 1 %}{{ n }}{% endgeneration %}{{ n }}",
    "{{ {'a': {'b': 1}} }} { } {{ '}}' }} {{ '{%' }} %} #}",
    "{% raw %}\n{{ a }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "a\r\nb\rc\n\n",
    "{% for a, b in xs %}{% endfor %}",
    "{% for x in none %}{% endfor %}",
    "{% set d.k = 1 %}",
    "{% break %}",
    "{% macro f() %}{% endmacro %}{{ f(1) }}",
    "{% if n %}{% else %}{% else %}{% endif %}",
    "{{ }}",
    "{{ n n }}",
    "{# open",
]
VALUES = {
    "n": 7,
    "xs": [3, 1, 2],
    "s": "Grüße dEr 世界",
    "d": {"k": "v", "items": 1, "B": [1.5, None]},
    "people": [{"name": "Ann", "age": 40, "pet": "cat"}, {"name": "bo", "age": 20}],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), bos_token="<s>", eos_token="</s>")
    tokenizer.save_pretrained(folder)
    return folder


def compare(build_dir, folder, requests):
    """Each request renders the same on both sides, or fails on both. Returns which were rendered."""
    oracle = AutoTokenizer.from_pretrained(folder)
    wrong, rendered = [], []
    for request, ours in zip(requests, ask(build_dir, "text_probe", requests, folder), strict=True):
        try:
            theirs = oracle.apply_chat_template(
                request["messages"],
                chat_template=request.get("template"),
                add_generation_prompt=request.get("add_generation_prompt", False),
                tokenize=False,
                **request["variables"],
            )
        except Exception:
            theirs = None
        rendered.append(theirs is not None)
        if ours.get("result") != theirs:
            wrong.append(f"{request.get('template', '')[:200]!r}\n  ours   {ours}\n  theirs {theirs!r}")
    assert not wrong, "\n".join(wrong[:10])
    return rendered


def chats(**fields):
    cases = itertools.product(CONVERSATIONS, VARIABLES, (False, True))
    return [{"messages": m, "variables": v, "add_generation_prompt": g, **fields} for m, v, g in cases]


def snippets(templates):
    return [{"template": template, "messages": [USER], "variables": VALUES} for template in templates]


def test_published_templates(build_dir, folder, public_data):
    paths = sorted((public_data / "templates").glob("*.jinja"))
    assert paths
    for path in paths:
        rendered = compare(build_dir, folder, chats(template=path.read_text()))
        assert sum(rendered) > len(rendered) / 4, path.name


def test_smollm2_own_template(build_dir, smollm2_text):
    assert any(compare(build_dir, smollm2_text, chats()))


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_expressions(build_dir, folder):
    rendered = compare(build_dir, folder, snippets(f"{{{{ {line} }}}}" for line in EXPRESSIONS))
    first_failure = EXPRESSIONS.index("nobody.x")
    assert rendered == [i < first_failure for i in range(len(EXPRESSIONS))]


def test_statements(build_dir, folder):
    rendered = compare(build_dir, folder, snippets(STATEMENTS))
    first_failure = STATEMENTS.index("{% for a, b in xs %}{% endfor %}")
    assert rendered == [i < first_failure for i in range(len(STATEMENTS))]


def test_fuzzed_whitespace_control(build_dir, folder):
    signs = ("", "-", "+")
    tags = [f"{{%{a} set x = 1 {b}%}}" for a in signs for b in signs] + [
        f"{{#{a} c {b}#}}" for a in signs for b in signs
    ]
    pieces = [*tags, "{{ n }}", "{{- n }}", "{{+ n -}}", *[" ", "\t", "\n", "\r\n", "\xa0", "a"] * 4]
    generator = random.Random(3)
    assert all(compare(build_dir, folder, snippets("".join(generator.choices(pieces, k=9)) for _ in range(1500))))
