"""Tables as text, Markdown, CSV, HTML and LaTeX."""
