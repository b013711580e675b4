"""Each setting and option, declared once with its type, range, default, help and flag."""
