// The Coulomb sum of the atoms' charges, with the conventions of electrostatics/coulomb.py.
#ifndef LMP_PAIR_ATOMNN_COULOMB_H
#define LMP_PAIR_ATOMNN_COULOMB_H

#include <array>
#include <vector>

#include "pointers.h"

namespace LAMMPS_NS {

// Two charges have the energy strength * q q' erf(gewald r) / r, which is the part that pppm computes for that gewald.
// The networks need the potential before they give forces, so this runs pppm from within the pair style. It then leaves
// pppm believing that there is no charge, so that LAMMPS's own call returns at once.
class AtomnnCoulomb : protected Pointers {
  public:
    // `mean_square` is a first guess at that of the charges.
    AtomnnCoulomb(class LAMMPS *, double gewald, double strength, double mean_square);
    ~AtomnnCoulomb() override;
    bool is_periodic() const;
    double *during_kspace_init();  // Returns what pppm takes for the pair style's cutoff.
    void after_kspace_init();
    void solve(bool with_virial, bool with_atom_virials);

    // For this rank's atoms. A virial is dE/d(strain) in the order of atomnn.h, and `shared_virial` is the part of the
    // whole box's that no atom has.
    std::vector<double> potentials;
    std::vector<std::array<double, 3>> forces;
    std::vector<std::array<double, 6>> virials;
    std::array<double, 6> shared_virial;

  private:
    [[noreturn]] void refuse_without_lines(const std::string &cause);
    void check_box();
    void check_kspace();
    double accuracy() const;
    double spacing_for_accuracy() const;
    std::array<double, 3> mesh_lengths() const;
    void keep_mesh_fine(double actual_mean_square);
    void run_pppm(bool with_virial, bool with_atom_virials);
    void sum_on_mesh(bool with_virial, bool with_atom_virials);
    void sum_pairs();

    const double gewald, strength;
    double mean_square, spacing = 0, reach;  // That which the mesh is made for; Å between its points; Å
    bool is_in_init = false, is_new = true;  // Of pppm
    int own_gewald_flag = 0, own_mesh_flag = 0;  // The input's, while pppm has ours
    std::vector<double *> force_rows;
};

}  // namespace LAMMPS_NS
#endif
