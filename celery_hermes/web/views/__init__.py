"""The pages. Each reads its request, asks the operations, and renders a template."""
