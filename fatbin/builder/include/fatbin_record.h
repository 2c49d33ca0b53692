/* Included before a C or C++ source of `fatbin nvcc`, so that its object says which runtime's headers it was given.
   FATBIN_RECORD is the assembly that object_record.py writes. */
__asm__(FATBIN_RECORD);
