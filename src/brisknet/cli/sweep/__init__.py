"""brisknet sweep"""
