"""What an operator can see and do. The commands and the pages only parse, call these, and render."""
