import dataclasses
import pkgutil

import pytest
from docutils import nodes

import celery_hermes
import kombu_hermes
import kombu_hermes.laravel
from kombu_hermes.schemes import SCHEMES
from tests.manual.pages import PAGES, ROOT, parse

REFERENCE = (ROOT / "docs" / "reference.rst").read_text("utf-8")
PAGES_OF = {
    "hermes": ["filesystem"],
    "hermes-redis": ["redis"],
    "hermes-sqs": ["sqs"],
    "hermes-kafka": ["kafka"],
    "hermes-amqp": ["rabbitmq"],
    "rabbitrun-amqp": ["rabbitrun", "rabbitmq"],
    "laravel-redis": ["laravel", "redis"],
}


def links(page):
    tree = parse(page)
    targets = [each.get("refuri", "") for each in tree.findall(nodes.reference)]
    targets += [each["uri"] for each in tree.findall(nodes.image)]
    return {page.parent / each.partition("#")[0] for each in targets if each and "://" not in each}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_parses_and_its_links_lead_somewhere(page):
    assert [link for link in links(page) if not link.exists()] == []


def test_the_readme_links_every_page():
    assert set(PAGES[1:]) <= links(PAGES[0])


def test_the_reference_lists_every_public_name_and_url():
    names = [*kombu_hermes.__all__, *kombu_hermes.laravel.__all__, *celery_hermes.__all__]
    names += [f"{scheme}://" for scheme in SCHEMES]
    assert [name for name in names if f"``{name}" not in REFERENCE] == []


@pytest.mark.parametrize("scheme", PAGES_OF)
def test_every_option_is_on_its_page_or_in_the_reference(scheme):
    text = REFERENCE + "".join(
        (ROOT / "docs" / f"{page}.rst").read_text("utf-8") for page in PAGES_OF[scheme]
    )
    options = dataclasses.fields(pkgutil.resolve_name(SCHEMES[scheme].store).options_class)
    assert [each.name for each in options if f"``{each.name}``" not in text] == []
