"""Tools for a lab's own slides: drafting a list, inspecting, auditing and injecting."""
