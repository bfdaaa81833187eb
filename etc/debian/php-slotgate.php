mod debian/slotgate.ini
