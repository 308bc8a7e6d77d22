"""Static checks that refuse a scenario which compiles but cannot work."""
