"""Text that users may give, which must never be taken for markup or a formula."""

NASTY = ["<script>alert(1)</script>", "=cmd|' /C calc'!A0", "猫", "a_b_ **c** $x^$", '"><img src=x>']
