"""PTX to C. Registers become locals and labels `goto`s; a thread that has to wait saves its registers and returns."""
