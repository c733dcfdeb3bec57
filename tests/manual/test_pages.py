import dataclasses
import pkgutil

import pytest
from docutils import nodes

import celery_hermes
import kombu_hermes
import kombu_hermes.laravel
from kombu_hermes.schemes import SCHEMES
from tests.manual.pages import MANUAL, ROOT, parse

REFERENCE = (ROOT / "docs" / "reference.rst").read_text("utf-8")
PAGES_OF = {
    "hermes": ["filesystem"],
    "hermes-redis": ["redis"],
    "hermes-sqs": ["sqs"],
    "hermes-kafka": ["kafka"],
    "hermes-amqp": ["rabbitmq"],
    "rabbitrun-amqp": ["rabbitrun", "rabbitmq"],
    "laravel-redis": ["laravel", "redis"],
    "laravel-sql": ["laravel-database"],
}


@pytest.mark.parametrize("page", sorted(ROOT.glob("*.rst")), ids=lambda page: page.name)
def test_a_page_outside_the_manual_needs_no_sphinx_and_its_links_lead_somewhere(page):
    tree = parse(page, strict=True)
    targets = [each.get("refuri", "") for each in tree.findall(nodes.reference)]
    targets += [each["uri"] for each in tree.findall(nodes.image)]
    assert [each for each in targets if "://" not in each and not (ROOT / each).exists()] == []


def test_the_index_lists_every_page():
    listed = {"index", *map(str.strip, (ROOT / "docs" / "index.rst").read_text("utf-8").splitlines())}
    assert [page.name for page in MANUAL if page.stem not in listed] == []


def test_the_reference_lists_every_public_name_and_url():
    names = [*kombu_hermes.__all__, *kombu_hermes.laravel.__all__, *celery_hermes.__all__]
    names += [f"{scheme}://" for scheme in SCHEMES]
    assert [name for name in names if f"``{name}" not in REFERENCE] == []


def test_the_api_page_has_every_public_name():
    """The packages load their names on first use, so Sphinx cannot list them itself."""
    listed = (ROOT / "docs" / "api.rst").read_text("utf-8").split()
    names = [f"{each.__name__}.{name}" for each in (kombu_hermes, celery_hermes) for name in each.__all__]
    assert [name for name in names if name not in listed and f"{name}()" not in listed] == []


@pytest.mark.parametrize("scheme", PAGES_OF)
def test_every_option_is_on_its_page_or_in_the_reference(scheme):
    text = REFERENCE + "".join(
        (ROOT / "docs" / f"{page}.rst").read_text("utf-8") for page in PAGES_OF[scheme]
    )
    options = dataclasses.fields(pkgutil.resolve_name(SCHEMES[scheme].store).options_class)
    assert [each.name for each in options if f"``{each.name}``" not in text] == []
