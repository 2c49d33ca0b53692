"""From source to bundle: plan the targets, compile with clang, assemble with ptxas, pack."""
