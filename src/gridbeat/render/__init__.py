"""Terminal, HTML and trace views of a report."""
