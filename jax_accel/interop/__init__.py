"""`minimize`'s solve behind other libraries' entry points. Import the module that you need."""
