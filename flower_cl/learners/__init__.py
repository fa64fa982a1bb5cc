"""One adapter per framework, behind one small protocol."""
