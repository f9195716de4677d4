#ifdef PAIR_CLASS
// clang-format off
PairStyle(atomnn,PairAtomnn);
// clang-format on
#else

#ifndef LMP_PAIR_ATOMNN_H
#define LMP_PAIR_ATOMNN_H

#include <string>
#include <vector>

#include "pair.h"

struct atomnn;

namespace LAMMPS_NS {

class PairAtomnn : public Pair {
  public:
    PairAtomnn(class LAMMPS *);
    ~PairAtomnn() override;
    void settings(int, char **) override;
    void coeff(int, char **) override;
    void init_style() override;
    double init_one(int, int) override;
    void compute(int, int) override;
    void *extract_peratom(const char *, int &) override;
    int pack_reverse_comm(int, int, double *) override;
    void unpack_reverse_comm(int, int *, double *) override;

  private:
    void compare_masses();
    void hand_over_atoms();
    void tally();
    void guard();
    std::string name_atoms(int doubt, bigint count);
    void expect(const char *fault);

    ::atomnn *model = nullptr;
    std::vector<int> species_of_type, species, neighbors;
    std::vector<int64_t> offsets;
    std::vector<double> unknown;
    bigint list_number = -1, step = -1;  // Of the neighbour list that the model has, and of its results
    bool has_uncertainties = false;
    int said = 0;  // The doubts that have had their warning
};

}  // namespace LAMMPS_NS
#endif
#endif
