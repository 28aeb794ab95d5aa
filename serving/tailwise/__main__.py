from tailwise.cli import main

main(prog_name="tailwise")
