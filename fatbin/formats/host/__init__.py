"""Programs, libraries and objects for the host processor, in ELF or PE format."""
