"""Turns a link to a page's source file into a link to the built page.

The pages link to each other by file name, so that they can also be read in a clone or on a code host.
"""

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx


def _link_pages(app: Sphinx, doctree: nodes.document) -> None:
    for link in list(doctree.findall(nodes.reference)):
        address = link.get("refuri", "")
        if address.endswith(".rst") and "://" not in address:
            reference = addnodes.pending_xref(
                "",
                nodes.inline("", "", *link.children),
                refdoc=app.env.docname,
                refdomain="std",
                reftype="doc",
                reftarget=address.removesuffix(".rst"),
                refexplicit=True,
                refwarn=True,
            )
            link.replace_self(reference)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("doctree-read", _link_pages)
    return {"parallel_read_safe": True}
